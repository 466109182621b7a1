"""One module for each kind of job. A race yields a `Result` for each seed."""
