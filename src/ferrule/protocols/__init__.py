"""Foreign memory as plain descriptions: DLPack, the CUDA array interface and Arrow.

Nothing here calls a driver or reads the memory it describes.
"""
