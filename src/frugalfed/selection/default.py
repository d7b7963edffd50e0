from frugalfed.selection.balanced import Balanced
DEFAULT_SELECTOR = Balanced()
Fresh = Balanced
