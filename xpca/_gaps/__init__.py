"""Tables with gaps, by the regularized iterative PCA of Josse and Husson. See docs/gaps.md.

`factors` fills a row, given a model. `iteration` finds the model that its own fills give back.
`lost_noise` makes up for the noise that those fills lack.
"""
