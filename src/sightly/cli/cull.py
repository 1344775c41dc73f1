"""`sightly cull`"""

from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from sightly.cli.options import EncoderOption, ModelOption
from sightly.errors import require_extra


def cull(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="One shoot, with any subfolders.")],
    model: ModelOption = "default",
    encoder: EncoderOption = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 0,
    browser: Annotated[bool, Option(help="Open the page in your browser.")] = True,
) -> None:
    """Pick, reject and star a shoot in your browser, with bursts stacked."""
    require_extra("serve", "Culling", "fastapi", "uvicorn")
    import secrets

    from sightly.curate.shoot import Shoot
    from sightly.models.folder import load_model
    from sightly.server.culling import create_app
    from sightly.server.run import bind, listen, opened_in_browser, run
    from sightly.training.taste import TasteLearner

    load_model(model)  # a mistyped name is reported here, not in the page
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        listener = stack.enter_context(bind("127.0.0.1", port))
        shoot, secret = stack.enter_context(closing(Shoot(folder))), secrets.token_urlsafe(18)
        app = create_app(shoot, secret)
        shoot.start(lambda: TasteLearner(model, encoder=encoder))
        address = f"{listen(listener)}/{secret}/"
        echo(f"Culling {len(shoot.entries):,} shots at {address}", err=True)
        echo("Each decision is saved as you make it. Ctrl+C stops.", err=True)
        if browser:
            stack.enter_context(opened_in_browser(address))
        run(app, listener)
