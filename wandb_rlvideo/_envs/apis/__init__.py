"""One file for each env API. `registry.APIS` lists them."""
