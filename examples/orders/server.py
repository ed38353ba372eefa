"""The shop's tools. Each episode has its own process, so they start from an empty order book."""

import json
import os
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

PRODUCTS = {"P104": ("notebook", 4), "P231": ("pencil", 1), "P577": ("stapler", 9)}

server = MCPServer("orders")
totals: list[int] = []


class Line(BaseModel):
    product_id: str
    quantity: int = Field(ge=1)


class Address(BaseModel):
    street: str
    city: str


# A read-only tool may be called at will, and need not be in a task's `expect`.
@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def find_product(name: str) -> str:
    """Gives the id and price of a product."""
    found = [f"{key}: {kind}, {price} euros" for key, (kind, price) in PRODUCTS.items() if kind in name.lower()]
    return "\n".join(found) or "The shop does not sell that."


@server.tool()
def place_order(lines: list[Line], address: Address) -> str:
    """Places an order."""
    for line in lines:
        if line.product_id not in PRODUCTS:
            raise ToolError(f"No product has the id {line.product_id}.")
    totals.append(sum(PRODUCTS[line.product_id][1] * line.quantity for line in lines))
    Path(os.environ.get("EDGEVAL_STATE", "."), "totals.json").write_text(json.dumps(totals))
    return f"Ordered for {totals[-1]} euros, to {address.city}."


if __name__ == "__main__":
    server.run()
