"""Runs the blocking adapters on worker threads.

So the caller can always leave, whether a node, a name server or a proxy is what hangs. Handing over
is a large part of a search's CPU time, so a reply that comes promptly is read without it.
"""

from solrroute._net.http.exchange import Exchange
from solrroute._net.http.messages import Arrive, AttemptResult, Dispatch
from solrroute._net.http.session import RequestsHttp
from solrroute._net.http.sockets import SocketHttp
from solrroute._net.threads import Workers


class ThreadedHttp:
    def __init__(self) -> None:
        self.workers = Workers()
        self._sockets, self._requests = SocketHttp(), RequestsHttp()
        self._exchanges: set[Exchange] = set()

    def launch(self, dispatch: Dispatch, arrive: Arrive) -> Exchange:
        def work() -> None:
            result: AttemptResult | Exception
            try:
                result = next(filter(None, steps), None) or send(exchange)
            except Exception as error:
                result = error
            self._exchanges.discard(exchange)
            arrive(result)

        def send(exchange: Exchange) -> AttemptResult:
            return rest.read(exchange) if rest else self._requests.send(dispatch, exchange)

        exchange, rest = Exchange(), dispatch.request.rest
        is_for_sockets = not (rest or dispatch.credentials.needs_requests)
        steps = self._sockets.steps(dispatch, exchange) if is_for_sockets else iter(())
        if result := next(steps, None):
            next(steps, None)  # letting it end is cheaper than having it collected
            arrive(result)
        else:
            self._exchanges.add(exchange)
            self.workers.run(work)
        return exchange

    def close(self) -> None:
        for exchange in self._exchanges.copy():
            exchange.abort()
        self.workers.close()
        self._sockets.close()
        self._requests.close()
