"""Train a scikit-learn pipeline, and write cancer.onnx, train.csv and test.csv in this folder.

The data is scikit-learn's copy of "Breast Cancer Wisconsin (Diagnostic)" by W. Wolberg,
O. Mangasarian, N. Street and W. Street (UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

cancer = load_breast_cancer(as_frame=True)
table = cancer.data.assign(diagnosis=cancer.target_names[cancer.target])
train, test = train_test_split(table, random_state=0)
x = train.drop(columns="diagnosis").to_numpy(np.float32)

pipeline = make_pipeline(StandardScaler(), MLPClassifier((16,), max_iter=1000, random_state=0))
pipeline.fit(x, train["diagnosis"])

Path("cancer.onnx").write_bytes(to_onnx(pipeline, x[:1]).SerializeToString())
train.to_csv("train.csv", index=False)
test.to_csv("test.csv", index=False)
