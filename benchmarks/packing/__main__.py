"""Measures what further versions cost, beside a release. A whole run takes about 40 minutes and 30 GB of disk."""

from benchmarks.common.cli import build_parser, describe_machine
from benchmarks.common.releases import DEFAULT_RELEASE, unpack_release
from benchmarks.packing import scale, versions

PARTS = {
    "store": versions.compare_store_growth,
    "rates": versions.compare_rates,
    "classes": versions.compare_class_mixing,
    "first-batch": versions.compare_first_batch,
    "scale": scale.measure_scale,
}


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--release", default=DEFAULT_RELEASE, help="the commit to compare with")
    parser.add_argument("--only", action="append", choices=PARTS, help="run only this part; may be repeated")
    options = parser.parse_args()
    options.work = options.work.resolve()
    options.release_code = unpack_release(options.release, options.work)
    print(describe_machine(), end="\n\n")
    for name in options.only or PARTS:
        PARTS[name](options)


if __name__ == "__main__":
    main()
