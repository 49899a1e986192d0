"""The one chart in the docs."""

import matplotlib.pyplot as plt


def draw(rows, path):
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "sandline", "font.size": 10}
    figure, axes = plt.subplots(figsize=(9, 0.5 * len(rows) + 1), layout="constrained")
    labels = [f"{row.work}\nagainst {row.peer}" for row in rows]
    colours = ["#2a7f62" if row.ratio <= 1 else "#b5651d" for row in rows]
    bars = axes.barh(labels, [row.ratio for row in rows], color=colours, height=0.6)
    axes.bar_label(
        bars,
        [f"{row.ratio:.2f}" if row.ratio > 0.01 else f"{row.ratio:.1g}" for row in rows],
        padding=4,
    )
    axes.axvline(1, color="silver", linewidth=0.8, zorder=0)
    axes.invert_yaxis()
    axes.set_xlabel("Sandline's median time over the peer's (shorter is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
