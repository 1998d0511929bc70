"""Windows or documents from a built dataset, or from any other tool's token files."""

from tokenmill import TokensBuilder


class TokenBin(TokensBuilder):
    DESCRIPTION = "Windows or documents from token files, read in place."
