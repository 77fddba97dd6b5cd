"""Train the canvas network from the real images in DATA, and write its ONNX graph."""

import argparse
import logging
from pathlib import Path

from artauth.canvas.network import SHIPPED_GRAPH
from artauth.canvas.training import fitting
from artauth.canvas.training.networks import export_graph
from artauth.canvas.training.sources import read_gallery


def main() -> None:
    """Parse the command line, and train."""
    parser = argparse.ArgumentParser(prog="python -m artauth.canvas.training", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="as in ARTAUTH_TEST_DATA")
    parser.add_argument(
        "--out", type=Path, default=SHIPPED_GRAPH, help="default: the shipped graph"
    )
    parser.add_argument("--pretraining-steps", type=int, default=fitting.PRETRAINING_STEPS)
    parser.add_argument("--fine-tuning-steps", type=int, default=fitting.FINE_TUNING_STEPS)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    fitting.log.setLevel(logging.INFO)
    try:
        photographs = read_gallery(arguments.data)
    except FileNotFoundError as error:
        parser.error(f"DATA lacks {error.filename}")
    network = fitting.pretrain_network(arguments.data, arguments.pretraining_steps)
    network = fitting.fine_tune_network(
        network, arguments.data, photographs, arguments.fine_tuning_steps
    )
    arguments.out.write_bytes(export_graph(network))


if __name__ == "__main__":
    main()
