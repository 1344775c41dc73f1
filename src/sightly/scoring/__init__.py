"""`Scorer` and `Result`, and their forms for other people's pipelines."""
