mcpServers:
  calculator:
    command: python
    args: [-m, mcp_server_calculator]
