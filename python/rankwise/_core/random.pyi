def fill(
    kind: int,
    parameters: tuple[float, ...],
    key: bytes | int,
    shard: object,
    dtype: str,
    source: object,
    out: object,
    row_ids: object,
    threads: int,
    /,
) -> None: ...
