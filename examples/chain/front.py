import os

import runpod
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

app = FastAPI()
model = runpod.Endpoint(os.environ["MODEL_ID"], api_key=os.environ["CALLER_KEY"])


class Document(BaseModel):
    text: str


@app.post("/summary")
def summary(document: Document):
    # The time includes the model's cold start. Runpod's client returns None for a job that failed.
    output = model.run_sync({"text": document.text}, timeout=280)
    if output is None:
        raise HTTPException(502, "The model's job failed.")
    return output
