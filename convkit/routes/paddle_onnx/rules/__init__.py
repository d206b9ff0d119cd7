"""Rules by op family. Their arguments are those of `convkit.formats.paddle.table`."""
