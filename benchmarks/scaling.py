"""Steps/s on Pong by number of workers and by device, beside bare emulation on as many cores."""

import argparse

from common import bare_speed, header, row, train, usable_cores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["fast", "async-ppo", "a3c"])
    parser.add_argument("--workers", type=int, nargs="+", default=[usable_cores()])
    parser.add_argument("--devices", nargs="+", default=["cpu"])
    parser.add_argument("--game", default="pong")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    header("Preset", "Workers", "Device", "Steps/s", "Updates/s", "÷ bare emulation", "Memory, GB")
    for workers in options.workers:
        bare = bare_speed(options.game, 2, workers)
        for preset in options.presets:
            for device in options.devices:
                run = train(
                    options.game,
                    "--preset",
                    preset,
                    "--workers",
                    workers,
                    "--device",
                    device,
                    "--seconds",
                    options.seconds,
                )
                speed = run["steps_per_second"]
                figures = f"{speed:,.0f}", f"{speed * run['updates'] / run['steps']:,.0f}", f"{speed / bare:.2f}"
                row(f"`{preset}`", workers, device, *figures, f"{run['memory'] / 1e9:.1f}")


if __name__ == "__main__":
    main()
