"""Viser's server on this machine, open only to those who know its secret address.

Any web page and any user of the machine can reach a port of 127.0.0.1, and Viser has no password. So the address is
http://127.0.0.1:PORT/TOKEN, and Viser's page opens its socket at that same path.
"""

import io
import re
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from http import HTTPStatus
from typing import Any
from unittest.mock import patch

from torqline._base.errors import TorqlineError

_HOST = "127.0.0.1"
_THIS_MACHINE = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port, since ssh may forward it
_STARTING = threading.Lock()


def _guard(token: str, answer: Callable[[Any, Any], Any], connection: Any, request: Any) -> Any:
    """Passes a request on to `answer`, without its token. A browser must send it from the viewer's own page."""
    given, rest = re.findall(r"/?([^/?]*)(.*)", request.path)[0]
    host = ",".join(request.headers.get_all("Host"))
    is_own = all(origin == f"http://{host}" for origin in request.headers.get_all("Origin"))
    if not (
        given.isascii() and secrets.compare_digest(given, token) and _THIS_MACHINE.fullmatch(host) and is_own
    ):
        return connection.respond(HTTPStatus.FORBIDDEN, "Open the whole address that Torqline printed.\n")
    request.path = rest
    return answer(connection, request)


@contextmanager
def serving(port: int) -> Iterator[tuple[Any, str]]:
    """The server, on this port or the next that is free, and its address."""
    import viser
    from websockets.asyncio.server import serve

    token = secrets.token_hex(16)

    def guarded(*arguments: Any, process_request: Any, **options: Any) -> Any:
        return serve(*arguments, process_request=partial(_guard, token, process_request), **options)

    # Viser has no option for a guard, so it is put in while Viser opens its socket.
    opening = patch("websockets.asyncio.server.serve", side_effect=guarded)
    with _STARTING, opening as opened, redirect_stdout(io.StringIO()):
        server: Any = viser.ViserServer(host=_HOST, port=port, verbose=False)
    try:
        if not opened.called:
            cause = f"Viser {viser.__version__} cannot be closed to other users."
            raise TorqlineError(cause, code="missing-extra", fix='Use: pip install "viser==1.1.*"')
        # Hiding the button is not enough: any client may ask for a public tunnel.
        server.request_share_url = lambda *_, **__: None
        server.gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
        server.gui.main_panel.dock_right()
        yield server, f"http://{_HOST}:{server.get_port()}/{token}"
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()
