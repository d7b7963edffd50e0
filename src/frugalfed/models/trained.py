class TrainedModel:
    def __init__(self, network, parameters, schema): self.network, self.parameters, self.schema = network, parameters, schema
