"""Signing in to Vertex."""

import os
from typing import Any

import rollcage as rc

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def sign_in_errors() -> tuple[type[Exception], ...]:
    from google.auth.exceptions import GoogleAuthError

    return (GoogleAuthError,)


def connect(client: rc.WireClient, token: str | None, options: dict[str, Any]) -> Any:
    import anthropic
    import google.auth
    from google.auth.transport.requests import Request

    if not (region := client.config.region or os.environ.get("CLOUD_ML_REGION")):
        raise rc.UsageError("Vertex needs a region, such as global. Set client.region or CLOUD_ML_REGION.")
    project = client.config.project or os.environ.get("ANTHROPIC_VERTEX_PROJECT_ID")
    credentials: Any = None
    if not token:
        credentials, own_project = google.auth.default(scopes=[_SCOPE])
        credentials.refresh(Request())
        client.conceal(credentials.token)
        project = project or own_project
    if not project:
        raise rc.UsageError("Vertex needs a project. Set client.project or ANTHROPIC_VERTEX_PROJECT_ID.")
    return anthropic.AsyncAnthropicVertex(
        region=region, project_id=project, access_token=token, credentials=credentials, **options
    )
