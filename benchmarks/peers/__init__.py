"""One small adapter for each rival. None of them imports skufldl."""
