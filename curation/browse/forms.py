"""The parameters of the grid, its sidebar and its selection."""

from django import forms

from curation.assets.services import may_be_id
from curation.core.forms import MAX_SAFE_INTEGER, PageForm, QueryField
from scenebox.errors import InvalidInput

MAX_SELECTED_IDS = 5_000


class SelectionForm(PageForm):
    """Reads the grid's selection. `ids` are the selected assets or, with `all`, the exceptions."""

    q = QueryField()
    ids = forms.CharField(required=False)
    all = forms.BooleanField(required=False)
    count = forms.IntegerField(required=False, min_value=0, max_value=MAX_SAFE_INTEGER)

    def clean_ids(self) -> list[str]:
        ids = self.cleaned_data["ids"].split()
        if len(ids) > MAX_SELECTED_IDS or not all(map(may_be_id, ids)):
            raise InvalidInput(f"At most {MAX_SELECTED_IDS:,} assets can be picked one by one. Use a query for more.")
        return ids
