from django.urls import path

from curation.dashboards import views

urlpatterns = [
    path("", views.dashboard_list, name="dashboards"),
    path("default/", views.dashboard_page, name="default-dashboard"),
    path("chart/", views.draw_chart, name="chart"),
    path("chart/download/", views.download_chart, name="download-chart"),
    path("save/", views.create_dashboard, name="save-dashboard"),
    path("<int:dashboard_id>/", views.dashboard_page, name="dashboard"),
    path("<int:dashboard_id>/update/", views.update_dashboard, name="update-dashboard"),
    path("<int:dashboard_id>/delete/", views.delete_dashboard, name="delete-dashboard"),
    path("<int:dashboard_id>/chart-dialog/", views.chart_dialog, name="chart-dialog"),
    path("<int:dashboard_id>/charts/", views.add_chart, name="add-chart"),
    path("<int:dashboard_id>/charts/<int:chart_id>/", views.change_chart, name="change-chart"),
]
