"""What the tests share: a stand-in for the model, and ways to run the product."""
