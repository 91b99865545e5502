import re
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from pydantic import BaseModel


@asynccontextmanager
async def lifespan(app):
    # A worker gets no requests until this has yielded. It is the place to load a model.
    yield {"weights": {"good": 1, "great": 2, "bad": -1, "awful": -2}}


app = FastAPI(lifespan=lifespan)


class Review(BaseModel):
    text: str


@app.get("/info")
def info(request: Request):
    return {"words": len(request.state.weights)}


@app.post("/score")
def score(review: Review, request: Request):
    return {"score": sum(request.state.weights.get(word, 0) for word in re.findall(r"\w+", review.text.lower()))}
