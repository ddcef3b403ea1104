"""Links an MLflow run and the version that it trains on, in both directions.

pip install mlflow
export SCENEBOX_TOKEN=$(cat .scenebox/admin-token)
python examples/log_to_mlflow.py train
mlflow ui --backend-store-uri sqlite:///mlflow.db
"""

import argparse
import os

import mlflow
from mlflow.data.http_dataset_source import HTTPDatasetSource
from mlflow.data.meta_dataset import MetaDataset

from scenebox.clients import SceneEngineClient


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set_id", help="a set, which is committed if it has changed, or a version such as train@v2")
    parser.add_argument("--project", default="default")
    parser.add_argument("--mlflow-url", default="http://127.0.0.1:5000", help="where people open MLflow")
    args = parser.parse_args()

    sec = SceneEngineClient(project=args.project)
    stream = sec.get_streamable_set(args.set_id)
    mlflow.set_tracking_uri(os.environ.get("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db"))
    with mlflow.start_run() as tracked:
        # MLflow learns the version, which never changes, and where to look at it.
        mlflow.log_params({"scenebox.project": sec.project, "scenebox.version": stream.version})
        source = HTTPDatasetSource(sec.url(version=stream.version))
        mlflow.log_input(MetaDataset(source, name=stream.version), context="training")

        # SceneBox learns the run, and lists it on the version's page with a link back.
        info = tracked.info
        url = f"{args.mlflow_url}/#/experiments/{info.experiment_id}/runs/{info.run_id}"
        run = sec.start_run(f"{info.run_name}-{info.run_id[:8]}", url=url)

        samples = 0
        for images, _, _ in stream.batches(32, shuffle=True, image_size=(96, 128), run=run):
            samples += len(images)  # A training step goes here.
        mlflow.log_metric("samples", samples)
    print(f"The run {run} streamed {stream.version}: {url}")


if __name__ == "__main__":
    main()
