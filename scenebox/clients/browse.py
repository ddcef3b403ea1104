"""The client's calls that show what the grid shows, and that save its views."""

from typing import Any

from scenebox.clients.contact_sheet import ContactSheet
from scenebox.clients.query import Unit
from scenebox.clients.results import SavedView
from scenebox.clients.transport import Transport, as_list
from scenebox.errors import NotFound


class ViewCalls:
    """The methods of `SceneEngineClient` that lead to the grid, and keep its views under a name."""

    _transport: Transport

    def url(self, query: str = "", sort: str | None = None, unit: Unit = "asset", version: str | None = None) -> str:
        """Return the address of a query's matches in the grid. Whoever opens it must be signed in.

        Args:
            query: The grid's query.
            sort: A field to sort by. A leading `-` sorts in descending order.
            unit: `"object"` for a tile of each annotation that the query's `object(…)` picks.
            version: A version such as `"train@v2"`, to show in place of today's assets.
        """
        mode = "objects" if unit == "object" else None
        return self._transport.build_page_url(q=query, sort=sort, mode=mode, version=version)

    def show(
        self,
        query: str = "",
        limit: int = 24,
        sort: str | None = None,
        unit: Unit = "asset",
        predictions: bool = False,
        version: str | None = None,
    ) -> ContactSheet:
        """Return the first matches as thumbnails with their annotations, which a notebook shows as a cell's result.

        Args:
            query: The query. The objects that it picks stand out, and an evaluation's have the colour of their outcome.
            limit: The most tiles to show, up to 200.
            sort: A field to sort by. A leading `-` sorts in descending order.
            unit: `"object"` for a crop of each annotation that the query's `object(…)` picks.
            predictions: Whether predictions are drawn too.
            version: A version such as `"train@v2"`, to show in place of today's assets.
        """
        request = {"query": query, "limit": limit, "sort": sort or "", "unit": unit, "version": version}
        sheet = self._transport.call("POST", "contact-sheet/", request | {"predictions": predictions})
        shown = " and ".join(filter(None, (query.strip(), "show_predictions()"))) if predictions else query
        return ContactSheet(sheet, query, unit, self.url(shown, sort, unit, version))

    def save_view(
        self, name: str, query: str = "", version: str | None = None, replace: bool = False, **options: Any
    ) -> SavedView:
        """Save a view of the grid for all members of the project, and return it as `view` does.

        Args:
            name: The name under which people find it.
            query: The grid's query. It follows the sets that it names when they are renamed.
            version: A version such as `"train@v2"`, to show in place of today's assets.
            replace: Whether to replace a view that has this name. Otherwise that is an error.
            **options: Other parameters of the grid's address, such as `sort="-speed"`, `mode="objects"`,
                `f=["weather"]` or `text="a dog"`.
        """
        request = {key: value for key, value in options.items() if value is not None}
        if "f" in request:
            request["f"] = as_list(request["f"])
        request |= {"name": name, "query": query, "version": version or "", "replace": replace}
        return self._transport.call("POST", "views/", request, repeatable=replace)

    def views(self) -> list[SavedView]:
        """Return the project's saved views, oldest first, as `view` does."""
        return list(self._transport.pages("views/"))

    def view(self, name: str) -> SavedView:
        """Return a saved view's `name`, `query` and `version`, the options that it sets, and a `url` that opens it.

        Args:
            name: The view's name.
        """
        for view in self.views():
            if view["name"] == name.strip():
                return view
        raise NotFound(f"The project has no view named {name!r}.")

    def rename_view(self, name: str, new_name: str) -> None:
        """Give a saved view another name. Its `url` stays.

        Args:
            name: The view's name.
            new_name: Its new name.
        """
        self._transport.call("PATCH", f"views/{self.view(name)['id']}/", {"name": new_name})

    def delete_view(self, name: str) -> None:
        """Delete a saved view. Its assets stay.

        Args:
            name: The view's name.
        """
        self._transport.call("DELETE", f"views/{self.view(name)['id']}/", repeatable=False)
