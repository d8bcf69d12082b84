// The lower triangle of c = alpha * a * a^T + beta * c.
void syrk(int n, int m, double alpha, double beta, double a[n][m], double c[n][n]) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j <= i; j++) {
            c[i][j] *= beta;
            for (int k = 0; k < m; k++) c[i][j] += alpha * a[i][k] * a[j][k];
        }
}
