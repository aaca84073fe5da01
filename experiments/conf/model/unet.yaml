about: "a U-Net for segmentation, of widths model.channels"
name: unet
class: fedlab.models.positional:UNetModel
