from rankwise.key import Key

def fill(
    kind: int,
    parameters: tuple[float, ...],
    key: Key | int,
    shard: object,
    dtype: str,
    source: object,
    out: object,
    row_ids: object,
    threads: int,
    /,
) -> None: ...
