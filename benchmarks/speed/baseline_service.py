"""The baselines for requests: a conventional FastAPI, ORM and SQLite service, and an empty ASGI app."""

import os
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from pydantic import BaseModel
from sqlalchemy import create_engine, event
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

POPULATION_GENUINE_MEAN = 0.72
THRESHOLD = 0.6


class Base(DeclarativeBase):
    """The base class of the ORM models."""


class Profile(Base):
    """A user's score statistics."""

    __tablename__ = "profiles"
    user_id: Mapped[str] = mapped_column(primary_key=True)
    genuine_mean: Mapped[float]
    impostor_mean: Mapped[float]
    impostor_std: Mapped[float]

    @property
    def f_norm_scale(self):
        """F-norm's denominator: (user's genuine mean + population's genuine mean) / 2 - impostor mean."""
        return (self.genuine_mean + POPULATION_GENUINE_MEAN) / 2 - self.impostor_mean


class Score(Base):
    """A registered score."""

    __tablename__ = "scores"
    id: Mapped[int] = mapped_column(primary_key=True)
    user_id: Mapped[str] = mapped_column(index=True)
    label: Mapped[str]
    score: Mapped[float]


def open_engine(path):
    """Return an engine that is as durable as scorenorm's, with a pooled connection for every client."""
    engine = create_engine(f"sqlite:///{path}", pool_size=40, connect_args={"timeout": 30})
    pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL"
    event.listen(engine, "connect", lambda connection, _: connection.executescript(pragmas))
    return engine


class Attempt(BaseModel):
    """The body of a request to /verify."""

    user_id: str
    score: float


class LabelledScore(Attempt):
    """A score to register."""

    label: str


class ScoreBatch(BaseModel):
    """The body of a request to /scores."""

    scores: list[LabelledScore]


class Decision(BaseModel):
    """The response from /verify."""

    user_id: str
    decision: str
    normalized_score: float


def create_baseline_app():
    """Return the conventional service, on the SQLite file that BASELINE_DATABASE names."""
    app = FastAPI()
    engine = open_engine(os.environ["BASELINE_DATABASE"])

    def open_session():
        with Session(engine) as session:
            yield session

    @app.post("/verify")
    def verify_attempt(attempt: Attempt, session: Annotated[Session, Depends(open_session)]) -> Decision:
        profile = session.get(Profile, attempt.user_id)
        if profile is None:
            raise HTTPException(404)
        normalized = (attempt.score - profile.impostor_mean) / profile.f_norm_scale
        decision = "accept" if normalized > THRESHOLD else "reject"
        return Decision(user_id=attempt.user_id, decision=decision, normalized_score=normalized)

    @app.post("/scores", status_code=201)
    def register_scores(
        batch: ScoreBatch, session: Annotated[Session, Depends(open_session)]
    ) -> dict[str, int]:
        session.add_all(Score(**row.model_dump()) for row in batch.scores)
        session.commit()
        return {"accepted": len(batch.scores)}

    return app


def create_empty_app():
    """Return an ASGI app that responds with `{}`. Its rate is an upper bound for any handler."""

    async def handle_request(scope, receive, send):
        await receive()
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
        await send({"type": "http.response.body", "body": b"{}"})

    return handle_request
