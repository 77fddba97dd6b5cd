"""The baseline for the service benchmark: FastAPI with eager PyTorch."""

import io

import timm
import torch
from fastapi import FastAPI, UploadFile
from PIL import Image
from torchvision import transforms

app = FastAPI()
network = timm.create_model("resnet101", num_classes=40).eval()
preprocess_image = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor()])


@app.get("/readyz")
def get_readiness() -> bool:
    """Return True, since the network is loaded before the server starts."""
    return True


@app.post("/v1/attribute")
def attribute_image(image: UploadFile) -> list[int]:
    """Return the indices of the five most probable classes."""
    with torch.inference_mode():
        pixels = preprocess_image(Image.open(io.BytesIO(image.file.read())).convert("RGB"))
        return network(pixels[None])[0].softmax(0).topk(5).indices.tolist()
