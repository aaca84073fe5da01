"""`model=pretrained`: a Hugging Face model that is fine-tuned, by LoRA or as a whole."""
