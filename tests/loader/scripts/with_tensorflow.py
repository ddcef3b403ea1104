"""Reads two epochs as a `tf.data.Dataset`, and trains a Keras model on the set."""

import importlib.util
import json

import keras
from harness import open_set, report

from scenebox.targets import class_index

plain = open_set().tensorflow_dataset(batch_size=8, shuffle=True)
epochs = [[json.loads(text)["n"] for _, metadata, _ in plain for text in metadata.numpy()] for _ in range(2)]
first_images, _, _ = next(iter(open_set().tensorflow_dataset(batch_size=2)))

labelled = open_set().tensorflow_dataset(8, shuffle=True, image_size=(8, 8), annotation_transform=class_index)
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(2)])
model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
history = model.fit(labelled.map(lambda images, _, labels: (images, labels)), epochs=10, verbose=0, shuffle=False)
semantic = open_set(1).tensorflow_dataset(2, target="semantic", image_size=(32, 48))
try:
    list(open_set(2).tensorflow_dataset(2, decode="raw"))
    mixed_depths = "They were cast."
except Exception as error:
    mixed_depths = str(error)
report(
    {
        "epochs": epochs,
        "len": len(plain),
        "second_image": first_images[1].numpy().tolist(),
        "losses": history.history["loss"],
        "classes": [classes.numpy().tolist() for _, _, classes in semantic],
        "mixed_depths": mixed_depths,
        "has_torch": importlib.util.find_spec("torch") is not None,
    }
)
