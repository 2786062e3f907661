"""Commands that manage API keys."""

from datetime import datetime
from typing import Annotated

import typer

from scorenorm.cli.common import UrlOption, add_local_timezone, create_client, make_time_option
from scorenorm.cli.output import JsonOption, print_error, print_json, print_records
from scorenorm.schemas.keys import Role

commands = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


@commands.command("create", epilog="Example: `scorenorm keys create verify --matcher face`")
def create_key(
    role: Annotated[Role, typer.Argument(help="What the key is allowed to do.")],
    name: Annotated[str, typer.Option(help="What the key is for.")] = "",
    matchers: Annotated[
        list[str] | None, typer.Option("--matcher", help="Limit the key to this matcher. Repeat for more.")
    ] = None,
    expires_at: Annotated[datetime | None, make_time_option("When the key expires.")] = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create a key and print it. It can't be shown again."""
    with create_client(url) as client:
        key = client.create_key(role, name=name, matchers=matchers, expires_at=add_local_timezone(expires_at))
    if as_json:
        print_json(key)
        return
    print_error(f"Created key {key['id']}. It can't be shown again.")
    print(key["key"])


@commands.command("list")
def list_keys(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List the keys."""
    with create_client(url) as client:
        print_records(client.keys(), as_json)


@commands.command("revoke")
def revoke_key(
    key_id: Annotated[int, typer.Argument(help="The key's id, as `keys list` shows it.")],
    url: UrlOption = None,
) -> None:
    """Revoke a key. It stops working everywhere within a second."""
    with create_client(url) as client:
        client.revoke_key(key_id)
    print("Revoked.")
