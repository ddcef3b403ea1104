"""The client's calls for saved views of the grid."""

from typing import Any

from scenebox.clients.transport import Transport, as_list
from scenebox.errors import NotFound


class ViewCalls:
    """The methods of `SceneEngineClient` that keep views of the grid under a name."""

    _transport: Transport

    def save_view(
        self, name: str, query: str = "", version: str | None = None, replace: bool = False, **options: Any
    ) -> dict[str, Any]:
        """Save a view of the grid for all members of the project, and return it as `view` does.

        Args:
            name: The name under which people find it.
            query: The grid's query. It follows the sets that it names when they are renamed.
            version: A version such as `"train@v2"`, to show in place of today's assets.
            replace: Whether to replace a view that has this name. Otherwise that is an error.
            options: Other parameters of the grid's address, such as `sort="-speed"`, `mode="objects"`,
                `f=["weather"]` or `text="a dog"`.
        """
        request = {key: value for key, value in options.items() if value is not None}
        if "f" in request:
            request["f"] = as_list(request["f"])
        request |= {"name": name, "query": query, "version": version or "", "replace": replace}
        return self._transport.call("POST", "views/", request, repeatable=replace)

    def views(self) -> list[dict[str, Any]]:
        """Return the project's saved views, oldest first, as `view` does."""
        return list(self._transport.pages("views/"))

    def view(self, name: str) -> dict[str, Any]:
        """Return a saved view's `name`, `query` and `version`, the options that it sets, and a `url` that opens it."""
        for view in self.views():
            if view["name"] == name.strip():
                return view
        raise NotFound(f"The project has no view named {name!r}.")

    def rename_view(self, name: str, new_name: str) -> None:
        """Give a saved view another name. Its `url` stays."""
        self._transport.call("PATCH", f"views/{self.view(name)['id']}/", {"name": new_name})

    def delete_view(self, name: str) -> None:
        """Delete a saved view. Its assets stay."""
        self._transport.call("DELETE", f"views/{self.view(name)['id']}/", repeatable=False)
