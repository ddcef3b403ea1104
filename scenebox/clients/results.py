"""The types of the dicts that the client's calls return. They are plain dicts, and times in them are ISO 8601 text."""

from typing import Any, Literal, NotRequired, TypedDict

Metrics = dict[str, float | None]
"""Each metric by its name. It is None where there is nothing to measure."""


class Problem(TypedDict):
    """A file or record that could not be used as it was."""

    path: str
    reason: str


class Mask(TypedDict):
    """A mask as COCO's uncompressed run lengths. `size` is its height and width."""

    size: list[int]
    counts: list[int]


class Cuboid(TypedDict):
    """A box in a point cloud's coordinates."""

    center: list[float]
    size: list[float]
    rotation: list[float]


class Shape(TypedDict, total=False):
    """The geometry of an annotation, in pixels of the upright image. `bbox` is x, y, width and height."""

    bbox: list[float]
    polygons: list[list[list[float]]]
    mask: Mask
    points: list[list[float]]
    keypoints: list[list[float]]
    cuboid: Cuboid


class Annotation(Shape):
    """One label on an asset. `source` is its label source."""

    id: str
    label: str
    type: str
    source: str
    confidence: float | None
    attributes: dict[str, Any]
    label_index: NotRequired[int]


class FoundAnnotation(Annotation, total=False):
    """An annotation that a query picked. If the query names an evaluation, it also has its outcome there."""

    outcome: str
    error: str | None
    reason: str | None
    other_label: str | None
    iou: float | None
    truth_id: str | None
    rival_confidence: float | None
    near_confidence: float | None
    parts: list[Shape]


class Asset(TypedDict):
    """An asset. Its `metadata` has your own fields, and SceneBox's under `"asset"`."""

    id: str
    metadata: dict[str, Any]
    annotations: list[Annotation]


class FoundObject(TypedDict):
    """One annotation, with its asset's id and metadata."""

    asset_id: str
    metadata: dict[str, Any]
    annotation: FoundAnnotation


class ValueCount(TypedDict):
    """How many matches have one value of a field."""

    value: str | float | bool
    count: int


class Bin(TypedDict):
    """How many matches have a number or date in one range."""

    start: float | str
    end: float | str
    count: int


class Histogram(TypedDict):
    """A field's numbers or dates in bins. `missing` counts the matches without a value."""

    bins: list[Bin]
    other_values: NotRequired[list[ValueCount]]
    missing: int


class Facet(TypedDict):
    """The counts of one field, as `values` or as `bins`. `missing` counts the matches without a value."""

    values: NotRequired[list[ValueCount]]
    distinct: NotRequired[int]
    bins: NotRequired[list[Bin]]
    other_values: NotRequired[list[ValueCount]]
    missing: int


class Breakdown(TypedDict):
    """The facets of two fields, and the matches in both as `counts[row][column]`."""

    rows: Facet
    columns: Facet
    counts: list[list[int]]


class Field(TypedDict):
    """A field of the catalogue, with the number of its values of each type."""

    scope: str
    path: str
    count: int
    types: dict[str, int]


class Suggestion(TypedDict):
    """One way to go on with a query."""

    kind: str
    text: str
    count: int | None
    types: NotRequired[list[str]]


class Completion(TypedDict):
    """Suggestions, whose text replaces the query from `start` to `end`."""

    start: int
    end: int
    suggestions: list[Suggestion]


class Project(TypedDict):
    """A project on the server."""

    name: str
    created_at: str


class Member(TypedDict):
    """A user's role in a project."""

    username: str
    role: str | None


class Invitation(TypedDict):
    """An invitation that nobody has used yet."""

    id: int
    role: str
    note: str
    created_by: str
    expires_at: str


class User(TypedDict):
    """A user of the server."""

    username: str
    is_administrator: bool
    is_active: bool
    last_login: str | None


class AuditLink(TypedDict):
    """Words of an audit entry, and the path of the page that they name."""

    text: str
    url: str


class AuditEntry(TypedDict):
    """Who did what, or was refused it so many `times`. `token` is the token's name, and not its secret."""

    id: int
    created_at: str
    project: str
    user: str
    via: str
    token: str
    sentence: str
    links: list[AuditLink]
    refused: bool
    times: int
    action: str
    details: dict[str, str]


class JobError(TypedDict):
    """Why a job failed, or that it was cancelled."""

    code: str
    message: str
    details: dict[str, Any]


class Job(TypedDict):
    """Work on the server, of which `done` out of `total` is finished. Its `result` depends on its `kind`."""

    id: int
    kind: str
    title: str
    state: str
    done: int
    total: int | None
    result: dict[str, Any]
    error: JobError | None
    retry_reason: str
    created_at: str
    finished_at: str | None


class Source(TypedDict):
    """A folder or prefix that the project may read."""

    id: int
    uri: str
    endpoint: str
    public_endpoint: str
    region: str
    created_at: str


class FolderEntry(TypedDict):
    """A file or folder as the server sees it. `problem` says why it cannot be used."""

    name: str
    uri: str
    type: str
    bytes: int | None
    problem: str | None


class FileCount(TypedDict):
    """How many files of one folder and suffix have the `outcome` `"asset"`, `"read"` or `"skipped"`."""

    folder: str
    suffix: str
    outcome: str
    reason: str
    count: int


class Survey(TypedDict):
    """What indexing would make of a folder's first files. `types` counts the assets by type."""

    folder: str
    files: list[FileCount]
    types: dict[str, int]
    examples: list[str]
    is_complete: bool


class ImportConflict(TypedDict):
    """A value that both a person and a file have changed. A side that deleted it is left out."""

    id: int
    asset_id: str
    uri: str
    path: list[str]
    subject: str
    mine: NotRequired[Any]
    file: NotRequired[Any]
    job_id: int | None


class Schedule(TypedDict):
    """A folder that is indexed every so many `minutes`, with the options that `index` takes."""

    id: int
    folder: str
    minutes: int
    set_id: str
    path_pattern: str
    include: list[str]
    sensors: str | None
    encoding: str | None
    delimiter: str | None
    header_row: int | None
    sheet: str | None
    date_order: str | None
    column_types: dict[str, str] | None
    box_format: str | None
    box_units: str | None
    mask_classes: dict[str, str] | None
    next_run_at: str
    last_job: int | None
    last_error: str


class LabelSource(TypedDict):
    """A label source with its counts, and the run or the labeling round that wrote it."""

    name: str
    kind: Literal["labels", "predictions"]
    assets: int
    annotations: int
    run: str | None
    round: int | None


class Difference(TypedDict):
    """One value that a change wrote. A side on which it did not exist is left out."""

    path: list[str]
    before: NotRequired[Any]
    after: NotRequired[Any]


class MembershipChange(TypedDict):
    """An asset's joining or leaving a set."""

    set: str | None
    added: bool


class Change(TypedDict):
    """One call, action or job in the history. The last three entries are only in the history of one asset."""

    id: int
    at: str
    author: str
    action: str
    assets: int
    job: int | None
    undoes: int | None
    is_undone: bool
    added: NotRequired[bool]
    differences: NotRequired[list[Difference]]
    sets: NotRequired[list[MembershipChange]]


class AssetSet(TypedDict):
    """A set. A `live` one follows its `query`."""

    id: str
    name: str
    live: bool
    locked: bool
    query: str
    created_at: str


class Version(TypedDict):
    """A set as it was at one commit. Its `id` is like `"train@v3"`."""

    id: str
    number: int
    asset_count: int
    label_sources: list[str]
    query: str
    message: str
    author: str | None
    created_at: str


class Relation(TypedDict):
    """Something that a set came from, or that uses it. All but `kind` may be empty."""

    kind: str
    name: str
    url: str
    detail: str
    query: str


class SetLineage(TypedDict):
    """Where a set came from, and what uses it."""

    origins: list[Relation]
    uses: list[Relation]


class TrashedAsset(TypedDict):
    """An asset in the trash."""

    id: str
    uri: str
    deleted_at: str | None


class Trash(TypedDict):
    """The number of assets in the trash, and the ids or names of all else there, the latest deletion first."""

    assets: int
    sets: list[str]
    label_sources: list[str]
    label_schemas: list[str]


class SavedView(TypedDict):
    """A view of the grid, with those parameters of the grid's address that it sets."""

    id: int
    name: str
    query: str
    version: str
    url: str
    created_by: str | None
    created_at: str
    sort: NotRequired[str]
    mode: NotRequired[str]
    sensor: NotRequired[str]
    f: NotRequired[list[str]]
    text: NotRequired[str]
    like: NotRequired[str]
    image: NotRequired[str]
    limit: NotRequired[int]
    embeddings: NotRequired[str]
    duplicates: NotRequired[str]
    lasso: NotRequired[int]
    panel: NotRequired[str]
    colour: NotRequired[str]
    size: NotRequired[int]
    plain: NotRequired[bool]


class ChartSettings(TypedDict, total=False):
    """What a chart shows.

    Attributes:
        kind: `"counts"`, `"classes"` or `"sizes"`, which take no field; `"bars"`, `"histogram"` or `"time"`, which take
            one; or `"heat"` or `"map"`, which take two.
        fields: The paths of those fields.
        label_source: The only label source whose annotations are counted.
        title: A title in place of the one that is made of the fields.
        width: One or two columns, 3 for the whole row, or 0 for what suits the kind.
        height: From 1 to 3.
    """

    kind: str
    fields: list[str]
    label_source: str
    title: str
    width: int
    height: int


class Chart(ChartSettings):
    """A chart on a dashboard."""

    id: int


class DashboardScope(TypedDict, total=False):
    """The assets that charts count. By default they are all those of the project.

    Attributes:
        set_id: A set or a version.
        query: A query that narrows both sets.
        compared_id: A second set or version, which is drawn on the same charts.
        label_sources: The label sources whose annotations are counted. By default they are today's sources of labels.
    """

    set_id: str
    query: str
    compared_id: str
    label_sources: list[str]


class Dashboard(DashboardScope):
    """A saved page of charts, which `url` opens."""

    id: int
    name: str
    url: str
    charts: list[Chart]
    created_by: str | None
    created_at: str


class Embeddings(TypedDict):
    """A named collection of vectors, of assets or of objects."""

    name: str
    model: str
    revision: str
    takes_text: bool
    dimensions: int
    count: int
    unit: str


class SimilarAsset(TypedDict):
    """An asset, and its cosine similarity to the example."""

    id: str
    score: float


class SimilarObject(TypedDict):
    """An object, and its cosine similarity to the example."""

    asset_id: str
    annotation_id: str
    score: float


class DriveSequence(TypedDict):
    """A drive. Its times are nanoseconds, and what is not known is None."""

    name: str
    sensors: list[str]
    frames: int
    assets: int
    first_step: int | None
    last_step: int | None
    first_time: int | None
    last_time: int | None


class VendorAccount(TypedDict):
    """An account at a labeling vendor, without its secrets."""

    name: str
    vendor: str
    url: str
    organization: str
    public_url: str
    webhook_url: str


class LabelAttribute(TypedDict):
    """Something that annotators are asked about every shape."""

    name: str
    type: NotRequired[str]
    choices: NotRequired[list[str]]


class LabelSchema(TypedDict):
    """What annotators are asked for. `classes` has the class names for each type of shape."""

    name: str
    classes: dict[str, list[str]]
    attributes: list[LabelAttribute]
    instructions: str


class RoundItem(TypedDict):
    """One asset in a labeling round. `url` is its address at the vendor."""

    asset_id: str
    uri: str
    state: str
    url: str
    note: str
    verdict: str
    comment: str
    reviewed_by: str | None
    reviewed_at: str | None
    resent_in: int | None


class RecordedLoader(TypedDict):
    """What one loader of a run streamed. `inputs` has its versions, and `stream` says how they are mixed."""

    id: int
    purpose: str
    is_purpose_stated: bool
    inputs: list[dict[str, Any]]
    stream: dict[str, Any]
    samples: int
    options: dict[str, Any]
    recorded_at: str


class RunRecord(TypedDict):
    """A run, with the versions that it streamed and the label sources that have its predictions."""

    id: int
    name: str
    url: str | None
    project: str
    versions: list[str]
    label_sources: list[str]
    loaders: list[RecordedLoader]
    created_by: str | None
    created_at: str


class EvaluationNote(TypedDict):
    """Something that an evaluation left out or assumed."""

    kind: str
    count: int
    text: str
    query: NotRequired[str]
    classes: NotRequired[dict[str, int]]


class Slice(TypedDict):
    """The metrics of some of an evaluation's assets."""

    assets: int
    metrics: Metrics
    per_class: dict[str, Metrics]


class WeakSlice(TypedDict):
    """Assets with one value of a field that do worse than the others. `query` matches them."""

    field: str
    value: str | float | bool | None
    title: str
    query: str
    condition: str
    assets: int
    metrics: Metrics
    p_value: float
    error_rate: float | None
    other_error_rate: float | None


class ConfusionCell(TypedDict):
    """How often one class was taken for another. None stands for no label, or no prediction."""

    actual: str | None
    predicted: str | None
    count: int


class Confusion(TypedDict):
    """A confusion matrix, as `matrix[actual][predicted]` and as `cells`. `unit` says what is counted."""

    classes: list[str]
    cells: list[ConfusionCell]
    matrix: list[list[int]]
    unit: str


class PrecisionRecall(TypedDict):
    """The points of a curve of precision against recall."""

    recall: list[float | None]
    precision: list[float | None]


class ConfidenceCurve(PrecisionRecall):
    """The figures at each threshold of `confidence`."""

    confidence: list[float | None]
    tp: list[float | None]
    fp: list[float | None]
    fn: list[float | None]
    F1: list[float | None]


class Curves(TypedDict):
    """An evaluation's curves, and the threshold with the best F1."""

    precision_recall: PrecisionRecall
    confidence: ConfidenceCurve
    best_confidence: float | None


class MetricDifference(TypedDict):
    """One metric of two evaluations. The 95% interval of their difference runs from `low` to `high`."""

    value: float | None
    baseline: float | None
    difference: float | None
    low: float | None
    high: float | None


class Comparison(TypedDict):
    """By how much an evaluation is better than a baseline. The last six entries are queries, which `counts` counts."""

    assets: int
    only_here: int
    only_baseline: int
    changed_labels: int
    metrics: dict[str, MetricDifference]
    per_class: dict[str, MetricDifference]
    counts: dict[str, int]
    fixed: str
    broke: str
    new_false_alarms: str
    gone_false_alarms: str
    edited_labels: str
    lost_labels: str


class SuggestedEdit(Shape):
    """An edit, with the class or the shape that the label would get."""

    action: Literal["update", "add", "delete"]
    label: NotRequired[str]


class LabelError(TypedDict):
    """A label that is likely to be wrong or missing. Once it is accepted, `change_id` is the change to undo."""

    key: str
    state: str
    kind: str
    score: float
    asset_id: str
    annotation_id: str | None
    prediction_id: str | None
    label: str | None
    bbox: list[float] | None
    suggestion: SuggestedEdit
    annotation: Annotation | None
    prediction: Annotation | None
    change_id: int | None


class SimilarToSlice(TypedDict):
    """Unlabelled assets, the most similar first, and a query that matches exactly them."""

    query: str
    ids: list[str]
    scores: list[float]
    without_vector: int
