"""Plain torch on a real GPU: python on_gpu.py MODE. Prints JSON."""

import json
import sys
import time

import torch

import rltrace


def make(width):
    model = torch.nn.Sequential(*[torch.nn.Linear(width, width) for _ in range(8)]).cuda()
    return (
        model,
        torch.optim.SGD(model.parameters(), lr=1e-6),
        torch.randn(width, width, device="cuda"),
    )


def update(model, optimizer, batch):
    with rltrace.span("forward"):
        loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()


def synchronised_seconds(action, repeats):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        action()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def timing():
    model, optimizer, batch = make(4096)
    synchronised_seconds(lambda: update(model, optimizer, batch), 3)
    torch.cuda.set_sync_debug_mode("error")
    start = time.perf_counter()
    for _ in range(5):
        update(model, optimizer, batch)
    queueing = (time.perf_counter() - start) / 5
    torch.cuda.set_sync_debug_mode("default")
    whole = synchronised_seconds(lambda: update(model, optimizer, batch), 100)
    forward = synchronised_seconds(lambda: model(batch).square().mean(), 20)
    uuid = str(torch.cuda.get_device_properties(0).uuid)
    return {"forward": forward, "update": whole, "queueing": queueing, "uuid": uuid}


def graph():
    model, optimizer, batch = make(256)
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        for _ in range(3):
            update(model, optimizer, batch)
    torch.cuda.synchronize()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        update(model, optimizer, batch)
    captured.replay()
    return True


def untouched():
    weight = torch.nn.Parameter(torch.ones(3))
    weight.sum().backward()
    torch.optim.SGD([weight], lr=0.1).step()
    return torch.cuda.is_initialized()


def turns():
    parts = make(1024)
    for _ in sys.stdin:
        print(synchronised_seconds(lambda: update(*parts), 50), flush=True)


print(json.dumps(globals()[sys.argv[1]]()))
