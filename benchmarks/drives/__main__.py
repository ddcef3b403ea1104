"""Times extracting images from an MCAP and streaming frames, each beside a baseline. Each part takes minutes."""

from benchmarks.common.cli import build_parser, describe_machine
from benchmarks.drives import extraction, frames

PARTS = {"extraction": extraction.run, "frames": frames.run}


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--only", choices=PARTS, help="run one part")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the size of the workloads")
    args = parser.parse_args()
    print(describe_machine(), end="\n\n")
    for name, run in PARTS.items():
        if args.only in (None, name):
            run(args)


if __name__ == "__main__":
    main()
