"""The input of the history's pages."""

from django import forms

from curation.core.forms import PageForm, QueryField


class ActivityFilterForm(PageForm):
    """Narrows the list of changes to one author, one asset, or both."""

    author = forms.CharField(required=False, strip=False)
    asset = forms.CharField(required=False)


class UndoForm(PageForm):
    """Says whether the user has seen the dialog that a large change gets, or wants it in any case."""

    confirmed = forms.BooleanField(required=False)
    always_ask = forms.BooleanField(required=False)


class ShortcutForm(PageForm):
    """Says which shortcut was pressed. A page that does not show the data asks for the dialog in any case."""

    direction = forms.ChoiceField(choices={"undo": "Undo", "redo": "Redo"})
    always_ask = forms.BooleanField(required=False)


class RestoreLabelsForm(PageForm):
    q = QueryField()
