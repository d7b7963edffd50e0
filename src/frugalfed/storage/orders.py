"""The files through which an operator reaches a server. An order is an empty file, deleted once obeyed."""

STATUS = "status.json"
FINISH = "order-finish"
REMOVE = "order-remove-"
