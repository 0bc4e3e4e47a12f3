#!/bin/bash
set -e
pip install 'mcp-server-calculator>=0.2.1,<0.3'
