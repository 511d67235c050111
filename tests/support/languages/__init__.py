"""Small kernel languages, which test the adapter contract without Triton."""
