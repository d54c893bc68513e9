"""Each file is named after the commands that it holds. They import what they need late, so that each starts quickly."""
