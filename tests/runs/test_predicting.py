"""Predictions that real models make on the workers."""

import json

import numpy as np
import pytest
from PIL import Image

from curation.enrichment import extra
from curation.jobs import runner
from curation.jobs.scheduling import claim_chunk
from scenebox import Conflict, InvalidInput, SceneBoxWarning
from tests.support import needs
from tests.support.callers import call, signed_in, user, with_token
from tests.support.images import by_path, picture, reasons, write_images
from tests.support.media import write_video

DETR = "facebook/detr-resnet-50"
LABELS = {0: "ant", 1: "bee", 2: "cow"}
BACKBONE = {"embedding_size": 8, "hidden_sizes": [8, 8], "depths": [1, 1]}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Save a tiny random detector, a classifier, and a model that is neither, and return their parent folder."""
    import torch
    import transformers as hub

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("models")
    sizes = {"d_model": 32, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "encoder_layers": 1, "decoder_layers": 1}
    config = hub.DetrConfig(
        backbone_config=hub.ResNetConfig(**BACKBONE), num_queries=5, id2label=LABELS, init_std=0.2, **sizes
    )
    built = {
        "detector": hub.DetrForObjectDetection(config),
        "classifier": hub.ResNetForImageClassification(hub.ResNetConfig(id2label=LABELS, **BACKBONE)),
        "headless": hub.ResNetModel(hub.ResNetConfig(**BACKBONE)),
    }
    for name, model in built.items():
        model.save_pretrained(folder / name)
        processor = {"image_processor_type": "DetrImageProcessor", "size": {"shortest_edge": 32, "longest_edge": 64}}
        if name != "detector":
            processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
        (folder / name / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def get_predictions(sec, source):
    """Return each asset's annotations of a source, for the assets that it has looked at."""
    assets = by_path(sec, f'labelled("{source}")')
    return {path: [each for each in asset["annotations"] if each["source"] == source] for path, asset in assets.items()}


@pytest.mark.slow
def test_a_detector_writes_upright_boxes_as_one_change_and_reports_what_it_cannot_read(sec, models, tmp_path):
    import transformers

    upright = picture(1, (60, 40))
    upright.save(tmp_path / "upright.png")
    (exif := Image.Exif())[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    picture(1, (3000, 2000)).save(tmp_path / "large.jpg")
    [lost] = write_images(tmp_path, 1)
    write_video(tmp_path / "clip.mp4", frames=2)
    sec.index(tmp_path)
    lost.unlink()
    with pytest.warns(SceneBoxWarning, match="0000.jpg"):
        report = sec.predict(models / "detector", run="r")
    assert (report.updated, len(report.problems), "1 other asset" in reasons(report)) == (3, 2, True)

    detect = transformers.pipeline("object-detection", str(models / "detector"), device="cpu")
    expected = sorted(detect(upright, threshold=0.05), key=lambda each: -each["score"])
    corners = np.clip([list(each["box"].values()) for each in expected], 0, (60, 40, 60, 40))
    found = get_predictions(sec, "detector")
    for path, scale in {"upright.png": 1, "turned.png": 1, "large.jpg": 50}.items():
        boxes = np.array([each["bbox"] for each in found[path]]) / scale
        assert np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) == pytest.approx(corners, abs=1.5), path
    for path in ("upright.png", "turned.png"):
        assert [(each["label"], each["confidence"]) for each in found[path]] == [
            (each["label"], pytest.approx(each["score"], abs=1e-5)) for each in expected
        ]
    assert [(each["name"], each["kind"], each["run"]) for each in sec.label_sources()] == [
        ("detector", "predictions", "r")
    ]

    assert sec.predict(models / "detector", 'asset.format = "png"', min_confidence=1).updated == 2
    assert {path: bool(each) for path, each in get_predictions(sec, "detector").items()} == {
        "large.jpg": True,
        "turned.png": False,
        "upright.png": False,
    }
    sec.undo(next(sec.history())["id"])
    assert get_predictions(sec, "detector") == found


@pytest.mark.slow
def test_a_classifier_follows_its_folder_and_never_writes_labels_or_random_weights(sec, models, tmp_path):
    write_images(tmp_path, 2)
    sec.index(tmp_path)
    first, second = sorted(asset["id"] for asset in sec.search())
    sec.add_annotation(first, {"label": "cat", "source": "people"})
    for source in ("ground_truth", "people"):
        with pytest.raises(InvalidInput, match="of the kind 'labels'"):
            sec.predict(models / "classifier", label_source=source)
    sec.add_predictions("classifier", {first: []})
    with pytest.raises(Conflict, match="holds other predictions"):
        sec.predict(models / "classifier")
    with pytest.warns(SceneBoxWarning, match="another model's predictions on 1 asset"):
        sec.predict(models / "classifier", f'asset.id = "{second}"', label_source="classifier")
    assert sec.predict(models / "classifier").annotations == 1
    for [annotation] in get_predictions(sec, "classifier").values():
        assert (annotation["type"], annotation["label"] in LABELS.values()) == ("classification", True)

    def edit_config(name, **changes):
        path = models / name / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    edit_config("classifier", problem_type="multi_label_classification")
    sec.predict(models / "classifier", min_confidence=0)
    assert {each["label"] for each in get_predictions(sec, "classifier")["0000.jpg"]} == set(LABELS.values())

    with pytest.raises(InvalidInput, match="neither an object detector nor an image classifier"):
        sec.predict(models / "headless")
    edit_config("headless", architectures=["ResNetForImageClassification"])
    with pytest.raises(InvalidInput, match="lack these weights"):
        sec.predict(models / "headless")
    (models / "headless" / "model.safetensors").rename(models / "headless" / "pytorch_model.bin")
    with pytest.raises(InvalidInput, match=r"cannot be loaded.*model\.safetensors"):
        sec.predict(models / "headless")
    assert "headless" not in [source["name"] for source in sec.label_sources()]


def test_a_new_model_needs_an_administrator_and_the_extra(project, monkeypatch):
    monkeypatch.setattr(extra, "find_spec", lambda name: None)
    curator, url = user(project, "curator"), "/api/v1/projects/local/predict/"
    assert call(with_token(curator), "post", url, {"model": DETR})[0] == 403
    project.model_uses.create(model=DETR)
    for wrong in ({"model": "../up"}, {"query": "nonsense ="}, {"min_confidence": 2}, {"label_source": " "}):
        assert call(with_token(curator), "post", url, {"model": DETR} | wrong)[0] == 400
    browser = signed_in(curator)
    assert "[server,embeddings]" in browser.get("/projects/local/predict-dialog/").text
    assert browser.post("/projects/local/predict/", {"model": DETR, "all": "1", "count": "3"}).status_code == 409
    assert browser.post("/projects/local/predict/", {"model": DETR, "all": "1"}).status_code == 302
    runner.run_chunk(claim_chunk())
    assert "pip install '.[server,embeddings]'" in project.jobs.get().error["message"]


def compute_iou(first, second):
    corners = np.array([first, second], float)
    corners[:, 2:] += corners[:, :2]
    shared = np.prod(np.maximum(corners[:, 2:].min(0) - corners[:, :2].max(0), 0))
    return shared / (first[2] * first[3] + second[2] * second[3] - shared)


@pytest.mark.long
def test_detr_finds_most_of_the_large_objects_of_coco(real_sec, shared_data):
    needs.model(DETR)
    real_sec.index(shared_data / "coco-subset")
    large = "object(width > 96 and height > 96)"
    ids = [asset["id"] for _, asset in sorted(by_path(real_sec, large).items())[:6]]
    real_sec.create_set("few", ids=ids)
    assert real_sec.predict(DETR, 'in_set("few")', min_confidence=0.7).updated == 6
    hits = []
    for asset in real_sec.search('in_set("few")'):
        boxes = [each for each in asset["annotations"] if each["source"] == "detr-resnet-50"]
        for label in asset["annotations"]:
            if label["source"] == "ground_truth" and min(label["bbox"][2:]) > 96:
                same = [each for each in boxes if each["label"] == label["label"]]
                hits.append(any(compute_iou(each["bbox"], label["bbox"]) >= 0.7 for each in same))
    assert len(hits) >= 6 and np.mean(hits) >= 0.75, hits
