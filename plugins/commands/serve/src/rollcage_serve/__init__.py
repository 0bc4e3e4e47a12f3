from rollcage_serve.client import Client, ServerError

__all__ = ["Client", "ServerError"]
