"""The client's calls for dashboards and their charts."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

from scenebox.clients.results import Chart, ChartSettings, Dashboard, DashboardScope
from scenebox.clients.transport import Transport, as_list
from scenebox.errors import InvalidInput


class DashboardCalls:
    """The methods of `SceneEngineClient` for dashboards. Names may repeat, so they go by their ids."""

    _transport: Transport

    def dashboards(self) -> list[Dashboard]:
        """Return the project's saved dashboards with their charts, oldest first."""
        return list(self._transport.pages("dashboards/"))

    def create_dashboard(
        self, name: str, charts: Iterable[ChartSettings] | None = None, **scope: Unpack[DashboardScope]
    ) -> Dashboard:
        """Save a dashboard for all members of the project, and return it.

        Args:
            name: The name under which people find it.
            charts: Its charts, such as `[{"kind": "bars", "fields": ["weather"]}]` or those of another dashboard. By
                default they are made of the fields that vary.
            **scope: The assets that it counts, as `set_id`, `query`, `compared_id` and `label_sources`.
        """
        request: dict[str, Any] = {"name": name, **_with_lists(scope)}
        if charts is not None:
            request["charts"] = list(map(_get_settings, charts))
        return self._transport.call("POST", "dashboards/", request, repeatable=False)

    def update_dashboard(
        self, dashboard_id: int, name: str | None = None, **scope: Unpack[DashboardScope]
    ) -> Dashboard:
        """Rename a dashboard or change what it counts, and return it. What is not given stays.

        Args:
            dashboard_id: The dashboard's `id`.
            name: Its new name.
            **scope: The assets that it counts, as for `create_dashboard`. Empty text takes a set or a query away.
        """
        request = _with_lists(scope) | ({} if name is None else {"name": name})
        return self._transport.call("PATCH", _build_path(dashboard_id), request)

    def delete_dashboard(self, dashboard_id: int) -> None:
        """Delete a dashboard for good.

        Args:
            dashboard_id: The dashboard's `id`.
        """
        self._transport.call("DELETE", _build_path(dashboard_id), repeatable=False)

    def add_chart(self, dashboard_id: int, chart: ChartSettings) -> Chart:
        """Add a chart as a dashboard's last one, and return it.

        Args:
            dashboard_id: The dashboard's `id`.
            chart: What it shows, such as `{"kind": "histogram", "fields": ["speed"]}`.
        """
        path = f"{_build_path(dashboard_id)}charts/"
        return self._transport.call("POST", path, _get_settings(chart), repeatable=False)

    def update_chart(
        self, dashboard_id: int, chart_id: int, position: int | None = None, **settings: Unpack[ChartSettings]
    ) -> Chart:
        """Edit, resize or move a chart, and return it. What is not given stays.

        Args:
            dashboard_id: The dashboard's `id`.
            chart_id: The chart's `id`.
            position: Its new place on the dashboard, counted from 0.
            **settings: Its new `kind`, `fields`, `label_source`, `title`, `width` or `height`.
        """
        request = _with_lists(settings) | ({} if position is None else {"position": position})
        return self._transport.call("PATCH", f"{_build_path(dashboard_id)}charts/{int(chart_id)}/", request)

    def remove_chart(self, dashboard_id: int, chart_id: int) -> None:
        """Remove a chart from its dashboard.

        Args:
            dashboard_id: The dashboard's `id`.
            chart_id: The chart's `id`.
        """
        self._transport.call("DELETE", f"{_build_path(dashboard_id)}charts/{int(chart_id)}/", repeatable=False)

    def export_chart(self, chart: ChartSettings, path: str | os.PathLike[str], **scope: Unpack[DashboardScope]) -> None:
        """Write any chart to this machine, as a picture or as a table of its figures.

        Args:
            chart: What it shows, such as `{"kind": "classes"}` or a dashboard's chart.
            path: A file whose name ends in `.svg` or `.csv`. One that exists is replaced.
            **scope: The assets that it counts, as for `create_dashboard`.
        """
        file = Path(path).expanduser()
        if (format := file.suffix.lower()[1:]) not in ("svg", "csv"):
            raise InvalidInput(f"A chart's file must end in .svg or .csv, and {file.name!r} does not.")
        request = {"chart": _get_settings(chart), "file_format": format, **_with_lists(scope)}
        content = self._transport.call("POST", "chart-file/", request)["content"]
        try:
            file.write_bytes(content.encode())
        except OSError as error:
            raise InvalidInput(f"Cannot write {file}: {error.strerror}.") from None


def _build_path(dashboard_id: int) -> str:
    return f"dashboards/{int(dashboard_id)}/"


def _get_settings(chart: ChartSettings) -> dict[str, Any]:
    """Return a chart without its id. The server would pass over a misspelt key inside another object."""
    settings = {name: value for name, value in _with_lists(chart).items() if name != "id"}
    if unknown := sorted(settings.keys() - ChartSettings.__optional_keys__):
        raise InvalidInput(f"A chart has no {unknown[0]!r}. It has: {', '.join(ChartSettings.__annotations__)}.")
    return settings


def _with_lists(values: Any) -> dict[str, Any]:
    return {name: as_list(value) if name in ("fields", "label_sources") else value for name, value in values.items()}
