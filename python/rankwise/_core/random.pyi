def fill(
    kind: int,
    parameters: tuple[float, ...],
    key: bytes,
    shard: object,
    dtype: str,
    source: object,
    out: object,
    row_ids: object,
    threads: int,
    /,
) -> None: ...
