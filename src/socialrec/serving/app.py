"""The routes."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any, NamedTuple

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp

from socialrec.api.query_handler import QueryHandler
from socialrec.serving import answers, schemas
from socialrec.serving.config import ServerConfig
from socialrec.serving.errors import HANDLED_ERRORS, handle_error
from socialrec.serving.guard import PUBLIC_PATH, RequestGuard
from socialrec.serving.metrics import MetricsMiddleware, render_metrics
from socialrec.serving.store import ModelStore, ServedModel
from socialrec.serving.updates import UpdateUnavailableError, run_update

log = logging.getLogger(__name__)

QUERY_THREAD_COUNT = 4
"""More would compete with the event loop for the interpreter lock."""
MAX_INLINE_ROWS = 200
ERROR_STATUSES = 400, 401, 403, 413, 415, 422


class QueryRoute(NamedTuple):
    """`path` takes one request, and `path`/batch takes a batch."""

    path: str
    answer: Callable[[QueryHandler, Any], answers.Results]
    request_type: type[schemas.Body]
    batch_request_type: type[schemas.Body]
    result_type: Any


QUERY_ROUTES = (
    QueryRoute(
        "/recommend",
        answers.recommend_items,
        schemas.RecommendRequest,
        schemas.RecommendBatchRequest,
        schemas.ItemList,
    ),
    QueryRoute(
        "/find-similar-items",
        answers.find_similar_items,
        schemas.SimilarItemsRequest,
        schemas.SimilarItemsBatchRequest,
        schemas.SimilarItemList,
    ),
    QueryRoute(
        "/recommend-followees",
        answers.recommend_followees,
        schemas.UserRequest,
        schemas.UserBatchRequest,
        schemas.FolloweeList,
    ),
    QueryRoute(
        "/predict",
        answers.predict_ratings,
        schemas.PredictRequest,
        schemas.PredictBatchRequest,
        schemas.Prediction,
    ),
)


def create_app(config: ServerConfig, store: ModelStore) -> ASGIApp:
    app = FastAPI(
        title="socialrec",
        version=version("socialrec"),
        docs_url=None,  # both pages load scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=schemas.MAX_BODY_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers=dict.fromkeys(HANDLED_ERRORS, handle_error),
        responses={status: {"model": schemas.Error} for status in ERROR_STATUSES},
    )
    executor = ThreadPoolExecutor(QUERY_THREAD_COUNT)
    for route in QUERY_ROUTES:
        for is_batch in (False, True):
            _add_query_route(app, route, store, executor, is_batch=is_batch)
    _add_operation_routes(app, config, store)
    if config.token:
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        schema["paths"][PUBLIC_PATH]["get"]["security"] = []
    paths = {*app.openapi()["paths"], "/openapi.json"}
    return MetricsMiddleware(RequestGuard(app, config.token), paths)


def _add_query_route(
    app: FastAPI,
    route: QueryRoute,
    store: ModelStore,
    executor: ThreadPoolExecutor,
    *,
    is_batch: bool,
) -> None:
    def encode_answer(handler: QueryHandler, request: schemas.Body) -> Response:
        results = route.answer(handler, request)
        return _build_json_response({"results": results} if is_batch else results[0])

    async def answer_request(request: schemas.Body) -> Response:
        model = store.model
        if _is_inline(model, request):
            return encode_answer(model.handler, request)
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(executor, encode_answer, model.handler, request)

    answer_request.__annotations__["request"] = (
        route.batch_request_type if is_batch else route.request_type
    )
    result_type = route.result_type
    app.post(
        route.path + "/batch" * is_batch,
        name=route.answer.__name__ + "_in_batch" * is_batch,
        response_model=schemas.BatchResponse[result_type] if is_batch else result_type,  # type: ignore[valid-type]
    )(answer_request)


def _add_operation_routes(app: FastAPI, config: ServerConfig, store: ModelStore) -> None:
    update_lock = asyncio.Lock()

    @app.get(PUBLIC_PATH, response_model=schemas.Health)
    async def get_health() -> Response:
        return _build_json_response(store.get_health())

    @app.get("/metrics", response_class=PlainTextResponse)
    def get_metrics() -> Response:
        return Response(render_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.post("/update", response_model=schemas.Health, responses={503: {"model": schemas.Error}})
    async def update_model(request: schemas.UpdateRequest) -> Response:
        if not (config.token or config.allow_updates):
            raise HTTPException(403, "updates need a server with a token or --allow-updates")
        async with update_lock:
            try:
                await asyncio.to_thread(run_update, config, request)
            except UpdateUnavailableError as error:
                log.error("cannot update the model: %s", error)
                raise HTTPException(503, "the saved model cannot be read or written") from error
            await asyncio.to_thread(store.refresh_model)
        return _build_json_response(store.get_health())


def _is_inline(model: ServedModel, request: schemas.Body) -> bool:
    """Return whether `request` is one plain list, which a thread switch would slow noticeably."""
    if not (model.is_fast and isinstance(request, schemas.RecommendRequest)):
        return False
    if request.explain or request.exhaustive or request.where or request.timestamp is not None:
        return False
    profile_size = len(request.history or ()) + len(request.trust or ())
    row_count = (
        request.n + profile_size + len(request.candidates or ()) + len(request.exclude or ())
    )
    return row_count <= MAX_INLINE_ROWS and (model.reads_profiles or not profile_size)


def _build_json_response(content: Any) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")
