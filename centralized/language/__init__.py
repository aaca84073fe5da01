"""Pretrained models as the methods take them: loaded here, or behind a server."""

from centralized.language.chat_model import ChatModel
from centralized.language.encoder import Encoder
from centralized.language.loading import LanguageModel
from centralized.language.server import Server

__all__ = ["ChatModel", "Encoder", "LanguageModel", "Server"]
