"""What training scripts take from `paddle.static` beside Programs."""

__all__: list[str] = []
