"""Prints the OpenAPI document."""

import json

from scorenorm.server.app import create_app

if __name__ == "__main__":
    print(json.dumps(create_app().app.openapi(), indent=1, ensure_ascii=False))
