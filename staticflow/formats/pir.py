from staticflow.program import Program


def parse(data: bytes) -> tuple[Program, list[str], list[str]]:
    raise NotImplementedError("Paddle 3's programs are not supported yet")
