"""Static plots of a model, and the interactive explorer page.

The CLI parser imports these constants, so this module imports no plotting library.
"""

MAX_KEYS_BY_PLOT_KIND = {"map": 500, "heatmap": 200, "arrows": 12, "matrix": 200, "loss": 0}
PROJECTION_METHODS = {"tsne": "t-SNE", "pca": "PCA"}  # option value to display name
MAP_OPTIONS = ("color", "table", "id", "method", "points", "seed")  # of both plot and explore
