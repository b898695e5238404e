"""Refuses the roles of fluid's fleet."""

from staticflow.utils.namespaces import refused

PaddleCloudRoleMaker, UserDefinedRoleMaker = (
    refused(name, "use the one in paddle.distributed.fleet")
    for name in ("PaddleCloudRoleMaker", "UserDefinedRoleMaker")
)
